-- ARGV[1]: JSON of [rank, delay, new envelope or false, starts or false] for messages of one claim.
-- KEYS[9] never exists, which makes a cluster refuse this script while its slot moves. Otherwise, a key that the
-- script had emptied would count as moved, and the script would stop halfway.
local ready, delayed, sequence, leases, overdue, starts, fair, claim = unpack(KEYS)
local time = now()

for _, item in ipairs(cjson.decode(ARGV[1])) do
  local rank, wait, replacement, count = unpack(item)
  local body = redis.call('HGET', claim, rank)
  if body then
    redis.call('HDEL', claim, rank)
    redis.call('HDEL', starts, rank)
    if replacement then
      body = replacement
      local band = math.floor(rank / BAND)
      if band < -100 then band = band + FAIR_BANDS end
      if fair_key(body) then band = band - FAIR_BANDS end
      rank = string.format('%d', band * BAND + redis.call('INCR', sequence))
    elseif count then
      redis.call('HSET', starts, rank, count)
    end
    if wait > 0 then
      delay(delayed, rank, body, time + wait)
    else
      redis.call('ZADD', ready, rank, body)
      add_to_fair(fair, { rank, body })
    end
  end
end
forget_if_empty(claim, leases, overdue)
wake(ready)
