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
--
-- A rank is the sequence number less priority * 2^44. It orders the queue and names the message.
-- Times are milliseconds on the server's clock. No key expires.
--
-- A full Redis refuses a script whose first write adds data, and lets it finish otherwise. So a push begins
-- with an addition, and every other script with a removal: a full queue can always drain.

local BAND = 2 ^ 44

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

local function forget_if_empty(claim, leases, overdue)
  if redis.call('EXISTS', claim) == 0 then
    redis.call('ZREM', leases, claim)
    redis.call('ZREM', overdue, claim)
  end
end
