-- Requeues the messages of one claim, unless its lease has been renewed. Returns their number.
local ready, overdue, starts, fair, claim = unpack(KEYS)
local deadline = redis.call('ZSCORE', overdue, claim)
if not deadline or tonumber(deadline) > now() then return 0 end

local held = redis.call('HGETALL', claim)
redis.call('DEL', claim)
redis.call('ZREM', overdue, claim)
for i = 1, #held, 2 do
  redis.call('ZADD', ready, held[i], held[i + 1])
  add_to_fair(fair, { held[i], held[i + 1] })
  redis.call('HSETNX', starts, held[i], 0)
end
wake(ready)
return #held / 2
