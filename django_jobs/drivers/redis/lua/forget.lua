-- ARGV[1]: pushed tokens, separated by spaces. Removes them, and every token that is older than ARGV[2] milliseconds.
local tokens, too_old = {}, now() - ARGV[2]
for token in string.gmatch(ARGV[1], '%d+') do tokens[#tokens + 1] = token end
redis.call('ZREM', KEYS[1], unpack(tokens))
for _, key in ipairs(KEYS) do redis.call('ZREMRANGEBYSCORE', key, '-inf', too_old) end
return ''
