-- ARGV[3...]: at most 1,000 envelopes. ARGV[1]: JSON of the priority and delay of each, or empty if all are 0.
-- ARGV[2]: the token of their outbox rows, or empty. Returns twice the PushResult, plus 1 if the queue is new.
local REVOKED, PUSHED, SWEEP_IS_DUE = 0, 2, 4
local ready, delayed, sequence, fair, pushed, revoked = unpack(KEYS)
local token, result = ARGV[2], PUSHED
if pushed then
  if redis.call('ZSCORE', revoked, token) then return REVOKED end
  if redis.call('ZADD', pushed, 'NX', string.format('%d', now()), token) == 0 then return PUSHED end
end

local count, terms = #ARGV - 2, ARGV[1] ~= '' and cjson.decode(ARGV[1])
local first = redis.call('INCRBY', sequence, string.format('%d', count)) - count
local members, size, time, earliest = {}, 0, nil, nil

for i = 1, count do
  local priority, wait = 0, 0
  if terms then priority, wait = terms[i][1], terms[i][2] end
  local rank = string.format('%d', first + i - priority * BAND)
  if wait > 0 then
    time = time or now()
    earliest = math.min(earliest or math.huge, time + wait)
    delay(delayed, rank, ARGV[i + 2], time + wait)
  else
    members[size + 1], members[size + 2], size = rank, ARGV[i + 2], size + 2
  end
end

-- A worker sleeps only if it found nothing. So wake it only for a first ready message, or an earlier due time.
local was_empty = size > 0 and redis.call('ZADD', ready, 'NX', unpack(members)) == redis.call('ZCARD', ready)
if terms then add_to_fair(fair, members) end
if was_empty or (earliest and redis.call('ZCOUNT', delayed, '-inf', earliest - 1) == 0) then
  wake(ready)
end

-- Workers sweep every second. At every thousandth message, check that one does.
if pushed and first % 1000 + count >= 1000 and redis.call('ZCOUNT', pushed, '-inf', now() - 2000) > 0 then
  result = SWEEP_IS_DUE
end
return result + (first == 0 and 1 or 0)
