-- ARGV[2]: JSON of rank -> starts to record. Returns 0 if the claim was rescued.
local leases, overdue, starts, claim = unpack(KEYS)
if redis.call('EXISTS', claim) == 0 then return 0 end

redis.call('ZREM', overdue, claim)
redis.call('ZADD', leases, now() + ARGV[1], claim)
for rank, count in pairs(cjson.decode(ARGV[2])) do
  redis.call('HSET', starts, rank, count)
end
return 1
