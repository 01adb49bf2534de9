-- Returns the first delayed envelope if it is due, and the first ready one of each priority.
local ready, delayed = unpack(KEYS)
local bodies = {}
local first_delayed = redis.call('ZRANGEBYSCORE', delayed, '-inf', now(), 'LIMIT', 0, 1)[1]
if first_delayed then bodies[1] = string.match(first_delayed, '^%S* ?(.*)') end

local from = '-inf'
while #bodies < 500 do
  local head = redis.call('ZRANGEBYSCORE', ready, from, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if #head == 0 then break end
  bodies[#bodies + 1] = head[1]
  from = (math.floor(head[2] / BAND) + 1) * BAND
end
return bodies
