-- ARGV: 1 for the messages that are not yet due, or 0; how many to skip; how many to return; the longest body to return.
-- Returns a list of {handle, envelope, milliseconds until due}. A handle is a rank, plus a due time if it was delayed.
local ready, delayed = unpack(KEYS)
local skip, limit, longest = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local time = now()
local due = redis.call('ZCOUNT', delayed, '-inf', time)
local found = {}

local function add(handle, body, wait)
  found[#found + 1] = { handle, string.sub(body, 1, longest), wait }
end

local first, last = due + skip, due + skip + limit - 1
if ARGV[1] == '0' then
  local page = redis.call('ZRANGE', ready, skip, skip + limit - 1, 'WITHSCORES')
  for i = 1, #page, 2 do add(page[i + 1], page[i], 0) end
  first = math.max(0, skip - redis.call('ZCARD', ready))
  last = math.min(due, first + limit - #page / 2) - 1
end
if first <= last then
  local page = redis.call('ZRANGE', delayed, first, last, 'WITHSCORES')
  for i = 1, #page, 2 do
    local rank, body = string.match(page[i], '^(%S*) ?(.*)')
    add(rank .. ' ' .. page[i + 1], body, math.max(0, page[i + 1] - time))
  end
end
return found
