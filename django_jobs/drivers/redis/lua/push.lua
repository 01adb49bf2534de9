-- ARGV[2...]: at most 1,000 envelopes. ARGV[1]: JSON of the priority and delay of each, or empty if all are 0.
-- Returns 1 if the queue is new.
local ready, delayed, sequence = KEYS[1], KEYS[2], KEYS[3]
local count, terms = #ARGV - 1, ARGV[1] ~= '' and cjson.decode(ARGV[1])
local first = redis.call('INCRBY', sequence, string.format('%d', count)) - count
local members, size, time, earliest = {}, 0, nil, nil

for i = 1, count do
  local priority, wait = 0, 0
  if terms then priority, wait = terms[i][1], terms[i][2] end
  local rank = string.format('%d', first + i - priority * BAND)
  if wait > 0 then
    time = time or now()
    earliest = math.min(earliest or math.huge, time + wait)
    delay(delayed, rank, ARGV[i + 1], time + wait)
  else
    members[size + 1], members[size + 2], size = rank, ARGV[i + 1], size + 2
  end
end

-- A worker sleeps only if it found nothing. So wake it only for a first ready message, or an earlier due time.
local was_empty = size > 0 and redis.call('ZADD', ready, 'NX', unpack(members)) == redis.call('ZCARD', ready)
if was_empty or (earliest and redis.call('ZCOUNT', delayed, '-inf', earliest - 1) == 0) then
  wake(ready)
end
return first == 0 and 1 or 0
