-- This file is prepended to exchange.lua. The keys of one level take turns, and the messages without a key count as one.

local NO_KEY = 'z' -- Its turn comes last in each round.

-- Returns up to `count` different keys in the order of their turns, and the first entry of each.
local function next_keys(fair, level, last, has_plain, count)
  local keys, firsts, after, has_wrapped = {}, {}, '(' .. level .. last .. '~', false
  while #keys < count do
    local entry = redis.call('ZRANGEBYLEX', fair, after, '(' .. level .. '~', 'LIMIT', '0', '1')[1]
    if entry then
      local key = string.sub(entry, 4, 15)
      if firsts[key] then break end
      keys[#keys + 1], firsts[key], after = key, entry, '(' .. level .. key .. '~'
    else
      if has_plain and not firsts[NO_KEY] and (has_wrapped or last ~= NO_KEY) then
        keys[#keys + 1], firsts[NO_KEY] = NO_KEY, true
      end
      if has_wrapped then break end
      after, has_wrapped = '(' .. level, true
    end
  end
  return keys, firsts
end

local function remove(ready, popped)
  local bodies = {}
  for i = 1, #popped / 2 do bodies[i] = popped[2 * i - 1] end
  redis.call('ZREM', ready, unpack(bodies))
  return popped
end

-- Removes up to `count` messages of the first level, and returns them as ZPOPMIN would.
-- Returns nil if no ready message has a key.
local function pop_in_turns(ready, fair, turns, count)
  local head = redis.call('ZRANGE', fair, '0', '0')[1]
  if not head then return nil end
  local level = string.sub(head, 1, 3)
  local function first_plain(before_level, how_many)
    local before = string.format('(%d', (before_level - 100) * BAND)
    return redis.call('ZRANGEBYSCORE', ready, LOWEST_PLAIN_RANK, before, 'WITHSCORES', 'LIMIT', '0', how_many)
  end

  local popped, entries = first_plain(level, count), {}
  if #popped > 0 then return remove(ready, popped) end -- Priority comes before fairness.

  local last = redis.call('HGET', turns, level) or NO_KEY
  local keys, firsts = next_keys(fair, level, last, #first_plain(level + 1, 1) > 0, count)
  local share, lists = math.floor(count / #keys), {}
  for i, key in ipairs(keys) do
    if key == NO_KEY then
      lists[i] = first_plain(level + 1, share)
    elseif share == 1 then
      lists[i] = { firsts[key] }
    else
      lists[i] = redis.call('ZRANGEBYLEX', fair, '[' .. firsts[key], '(' .. level .. key .. '~', 'LIMIT', '0', share)
    end
  end
  for turn = 1, share do
    for i, key in ipairs(keys) do
      local body, rank
      if key == NO_KEY then
        body, rank = lists[i][2 * turn - 1], lists[i][2 * turn]
      elseif lists[i][turn] then
        entries[#entries + 1] = lists[i][turn]
        rank = rank_of_entry(lists[i][turn])
        body = redis.call('ZRANGEBYSCORE', ready, rank, rank)[1]
      end
      if body then popped[#popped + 1], popped[#popped + 2], last = body, rank, key end
    end
  end
  if #entries > 0 then redis.call('ZREM', fair, unpack(entries)) end
  if #popped == 0 then return pop_in_turns(ready, fair, turns, count) end -- The entries had no messages.
  remove(ready, popped)
  redis.call('HSET', turns, level, last)
  return popped
end
