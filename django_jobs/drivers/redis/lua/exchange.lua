-- KEYS[9...]: the claims that have finished messages. ARGV[4...]: JSON of the finished ranks of each.
-- Returns JSON of: the claimed ranks; recorded starts by rank; milliseconds until more are due, or -1. Then the envelopes.
local ready, delayed, leases, overdue, starts, fair, turns, claim = unpack(KEYS, 1, 8)
local limit, lease, room = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local is_plain = redis.call('EXISTS', starts, fair) == 0
local has_redeliveries = not is_plain and redis.call('EXISTS', starts) == 1

for i = 9, #KEYS do
  local ranks = cjson.decode(ARGV[i - 5])
  if has_redeliveries then
    for _, rank in ipairs(ranks) do
      if redis.call('HDEL', KEYS[i], rank) == 1 then redis.call('HDEL', starts, rank) end
    end
  else
    redis.call('HDEL', KEYS[i], unpack(ranks))
  end
  forget_if_empty(KEYS[i], leases, overdue)
end
if limit == 0 then return { '[[],{},-1]' } end

local wait = next_due(delayed)
local time = now()
local promoted, promoted_bytes = 0, 0
while wait == 0 and promoted < 2000 and promoted_bytes < 4 * room do
  local due = redis.call('ZRANGEBYSCORE', delayed, '-inf', time, 'LIMIT', 0, 50)
  if #due == 0 then break end
  redis.call('ZREMRANGEBYRANK', delayed, 0, #due - 1)
  local members = {}
  for i, member in ipairs(due) do
    local space = string.find(member, ' ', 1, true) or 0
    local rank = string.sub(member, 1, space - 1)
    members[2 * i - 1], members[2 * i] = tonumber(rank) and rank or 0, string.sub(member, space + 1)
    promoted_bytes = promoted_bytes + #member
  end
  redis.call('ZADD', ready, unpack(members))
  add_to_fair(fair, members)
  promoted = promoted + #due
end
if promoted > 0 then wait = next_due(delayed) end

local ranks, bodies, counts, size, largest, step = {}, {}, {}, 0, 1, 8
local has_keys = (promoted > 0 or not is_plain) and redis.call('EXISTS', fair) == 1
while size < limit and room > 0 do
  local asked = math.min(step, limit - size, math.ceil(room / largest))
  local popped = has_keys and pop_in_turns(ready, fair, turns, asked)
  if not popped then has_keys, popped = false, redis.call('ZPOPMIN', ready, string.format('%d', asked)) end
  if #popped == 0 then break end
  local fields = {}
  for i = 1, #popped, 2 do
    local body, rank = popped[i], popped[i + 1]
    fields[i], fields[i + 1] = rank, body
    size, room = size + 1, room - #body
    if #body > largest then largest = #body end
    -- NUL separates the envelopes in the reply. Only a damaged envelope contains one.
    if string.find(body, '\0', 1, true) then body = string.gsub(body, '%z', '\239\191\189') end
    ranks[size], bodies[size] = rank, body
    if has_redeliveries then counts[rank] = tonumber(redis.call('HGET', starts, rank)) end
  end
  redis.call('HSET', claim, unpack(fields))
  step = 64
  if #popped < 2 * asked and not has_keys then break end
end
if size == 0 then return { '[[],{},' .. string.format('%d', wait) .. ']' } end

redis.call('ZADD', leases, string.format('%d', time + lease), claim)
-- Join small envelopes, because the client is slow to parse many strings. Lua is slow to join large ones.
local reply = largest > 4096 and bodies or { table.concat(bodies, '\0') }
table.insert(reply, 1, cjson.encode({ ranks, counts, (room <= 0 or size == limit) and 0 or wait }))
return reply
