-- ARGV[1]: tokens, separated by spaces. Revokes those that have not been pushed, and returns them in the same form.
local pushed, revoked, time, found = KEYS[1], KEYS[2], now(), {}
redis.call('ZREMRANGEBYSCORE', revoked, '-inf', time - ARGV[2])
for token in string.gmatch(ARGV[1], '%d+') do
  if not redis.call('ZSCORE', pushed, token) then
    redis.call('ZADD', revoked, time, token)
    found[#found + 1] = token
  end
end
return table.concat(found, ' ')
