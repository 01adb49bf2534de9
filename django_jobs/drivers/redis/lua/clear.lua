-- Deletes the waiting messages, and returns their number. KEYS[5...]: the claims, whose recorded starts must stay.
local ready, delayed, starts, fair = unpack(KEYS, 1, 4)
local count = redis.call('ZCARD', ready) + redis.call('ZCARD', delayed)
redis.call('UNLINK', ready, delayed, fair)

for _, rank in ipairs(redis.call('HKEYS', starts)) do
  local is_reserved = false
  for i = 5, #KEYS do
    is_reserved = is_reserved or redis.call('HEXISTS', KEYS[i], rank) == 1
  end
  if not is_reserved then redis.call('HDEL', starts, rank) end
end
return count
