-- Returns the ready and delayed counts, and the claims.
local ready, delayed, leases, overdue = unpack(KEYS)
local due = redis.call('ZCOUNT', delayed, '-inf', now())
local claims = redis.call('ZRANGE', leases, 0, -1)
for _, claim in ipairs(redis.call('ZRANGE', overdue, 0, -1)) do
  claims[#claims + 1] = claim
end
return { redis.call('ZCARD', ready) + due, redis.call('ZCARD', delayed) - due, claims }
