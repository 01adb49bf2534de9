-- This file is prepended to every script. One queue's keys, which share a {hash tag} for Redis Cluster:
--
--   ready      sorted set   envelope, by rank
--   delayed    sorted set   "<rank> <envelope>", by due time
--   sequence   counter      the source of ranks
--   claim:<t>  hash         rank -> envelope, for what one claim still holds
--   leases     sorted set   claim key, by expiry
--   overdue    sorted set   claim key whose lease has expired, by the end of its grace period
--   starts     hash         rank -> recorded starts, for redeliveries only
--   pushed     sorted set   token of outbox rows that their dispatcher has pushed, by time
--   revoked    sorted set   token of outbox rows that their dispatcher may no longer push, by time
--   fair       sorted set   "<level><fairness key><sequence number>" of each ready message with a key, in text order
--   turns      hash         level -> the fairness key that had the last turn
--
-- A rank is the sequence number less priority * 2^44. It orders the queue and names the message.
-- A message with a fairness key counts as 201 priorities higher, which sets it apart in `ready`. Its level is 100 less
-- its real priority, in three digits.
-- Times are milliseconds on the server's clock. No key expires.
--
-- A full Redis refuses a script whose first write adds data, and lets it finish otherwise. So a push begins
-- with an addition, and every other script with a removal: a full queue can always drain.

local BAND, FAIR_BANDS = 2 ^ 44, 201
local LOWEST_PLAIN_RANK = -100 * BAND

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Returns the milliseconds until the first delayed message is due, or -1.
local function next_due(delayed)
  local due = redis.call('ZRANGE', delayed, '0', '0', 'WITHSCORES')[2]
  return due and math.max(0, due - now()) or -1
end

-- Errors are ignored: if the user may not publish, workers find the job at their next poll.
local function wake(ready)
  redis.pcall('PUBLISH', ready, '')
end

local function delay(delayed, rank, body, due)
  redis.call('ZADD', delayed, due, rank .. ' ' .. body)
end

-- Returns the fairness key at the end of an envelope, or nil.
local function fair_key(body)
  return string.match(string.sub(body, -23), '^,"fair":"(%x+)"}$')
end

-- Returns a ready message's member of `fair`, or nil if it has no key.
local function fair_entry(rank, body)
  rank = tonumber(rank)
  local key = rank < LOWEST_PLAIN_RANK and fair_key(body)
  if key then return string.format('%03d%s%014d', math.floor(rank / BAND) + FAIR_BANDS + 100, key, rank % BAND) end
end

local function rank_of_entry(entry)
  return string.format('%d', (string.sub(entry, 1, 3) - FAIR_BANDS - 100) * BAND + string.sub(entry, 16))
end

-- Call this for messages that were added to `ready`. `members` has the rank and then the envelope of each.
local function add_to_fair(fair, members)
  local entries, size = {}, 0
  for i = 1, #members, 2 do
    local entry = fair_entry(members[i], members[i + 1])
    if entry then entries[size + 1], entries[size + 2], size = '0', entry, size + 2 end
  end
  if size > 0 then redis.call('ZADD', fair, unpack(entries)) end
end

local function forget_if_empty(claim, leases, overdue)
  if redis.call('EXISTS', claim) == 0 then
    redis.call('ZREM', leases, claim)
    redis.call('ZREM', overdue, claim)
  end
end
