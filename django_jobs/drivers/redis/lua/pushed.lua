-- ARGV[1]: tokens, separated by spaces. Returns those that have been pushed, in the same form.
local found = {}
for token in string.gmatch(ARGV[1], '%d+') do
  if redis.call('ZSCORE', KEYS[1], token) then found[#found + 1] = token end
end
return table.concat(found, ' ')
