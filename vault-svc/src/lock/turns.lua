-- One session's turns. Returns {taken, ticket, ahead, recheck in ms}.
local key, queue, deadlines = KEYS[1], KEYS[2], KEYS[3]
local action, owner, ttl, ticket, wake_channel = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]
local holder = redis.call('GET', key)

if action == 'renew' then
  return {holder == owner and redis.call('PEXPIRE', key, ttl) or 0, 0, 0, 0}
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function dequeue(waiter)
  redis.call('ZREM', queue, waiter)
  redis.call('ZREM', deadlines, waiter)
end

local function enqueue(waiter, place)
  redis.call('ZADD', queue, 'NX', place, waiter)
  redis.call('ZADD', deadlines, now + ttl, waiter)
  redis.call('PEXPIRE', queue, ttl)
  redis.call('PEXPIRE', deadlines, ttl)
end

local function first()
  return redis.call('ZRANGE', queue, 0, 0)[1]
end

-- A waiter whose replica died stops asking, and drops out.
for _, waiter in ipairs(redis.call('ZRANGEBYSCORE', deadlines, '-inf', now)) do
  dequeue(waiter)
end

if action == 'take' then
  if ticket == 0 then ticket = time[1] * 1000000 + time[2] end
  enqueue(owner, ticket)
  local ahead = redis.call('ZRANK', queue, owner)
  if holder == owner or (not holder and ahead == 0) then
    dequeue(owner)
    redis.call('SET', key, owner, 'PX', ttl)
    return {1, ticket, 0, 0}
  end
  local recheck = holder and redis.call('PTTL', key) or redis.call('ZSCORE', deadlines, first()) - now
  return {0, ticket, ahead, recheck < 0 and ttl or recheck + 1}
elseif action == 'reclaim' then
  if holder and holder ~= owner then enqueue(holder, -1) end
  redis.call('SET', key, owner, 'PX', ttl)
elseif action == 'leave' then
  dequeue(owner)
  if holder == owner then
    redis.call('DEL', key)
    holder = false
  end
  local next_up = holder or first()
  if next_up then redis.call('PUBLISH', wake_channel, next_up) end
end
return {0, 0, 0, 0}
