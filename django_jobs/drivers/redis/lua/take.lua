-- Reserves one waiting message. ARGV: the lease, its rank, and its due time if it was delayed.
-- Returns its envelope and recorded starts, or nothing.
local ready, delayed, leases, starts, fair, claim = unpack(KEYS)
local lease, rank, due = unpack(ARGV)

local function take_delayed()
  local prefix, skipped = rank .. ' ', 0
  repeat
    local page = redis.call('ZRANGEBYSCORE', delayed, due, due, 'LIMIT', skipped, 100)
    for _, member in ipairs(page) do
      if string.sub(member, 1, #prefix) == prefix then
        redis.call('ZREM', delayed, member)
        return string.sub(member, #prefix + 1)
      end
    end
    skipped = skipped + #page
  until #page == 0
end

local body = redis.call('ZRANGEBYSCORE', ready, rank, rank, 'LIMIT', 0, 1)[1]
if body then redis.call('ZREM', ready, body) elseif due then body = take_delayed() end
if not body then return {} end
local entry = fair_entry(rank, body)
if entry then redis.call('ZREM', fair, entry) end

redis.call('HSET', claim, rank, body)
redis.call('ZADD', leases, string.format('%d', now() + lease), claim)
return { body, tonumber(redis.call('HGET', starts, rank)) or -1 }
