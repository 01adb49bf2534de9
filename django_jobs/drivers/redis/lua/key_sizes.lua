-- Counts the ready messages of the next 1,000 fairness keys. ARGV[1]: where to begin in `fair`, as ZRANGEBYLEX takes it.
-- Returns where to go on, and then "<key> <count> <rank of its first message>" for each key, one on each line.
local fair, after, lines = KEYS[1], ARGV[1], {}
while #lines < 1000 do
  local entry = redis.call('ZRANGEBYLEX', fair, after, '+', 'LIMIT', '0', '1')[1]
  if not entry then break end
  after = '(' .. string.sub(entry, 1, 15) .. '~'
  local count = redis.call('ZLEXCOUNT', fair, '[' .. entry, after)
  lines[#lines + 1] = string.format('%s %d %s', string.sub(entry, 4, 15), count, rank_of_entry(entry))
end
return { after, table.concat(lines, '\n') }
