-- Returns the milliseconds until the queue has something to claim, or -1.
if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
return next_due(KEYS[2])
