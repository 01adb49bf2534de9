-- Marks expired leases as overdue, with a grace period of ARGV[1] milliseconds. Returns the claims whose grace is over.
local leases, overdue = unpack(KEYS)
local time = now()
-- This removes nothing. It is a write, so an idle worker learns that its server has become a read-only replica.
redis.call('ZREM', leases, '')

for _, claim in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', time, 'LIMIT', 0, 1000)) do
  redis.call('ZREM', leases, claim)
  redis.call('ZADD', overdue, time + ARGV[1], claim)
end
return redis.call('ZRANGEBYSCORE', overdue, '-inf', time, 'LIMIT', 0, 1000)
