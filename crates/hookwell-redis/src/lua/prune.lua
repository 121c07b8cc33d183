-- ARGV: most, the trusted time, the first and last doubted times or nothing, and then for each
-- source: its name and its cutoffs for ids and for bodies.
local most, dropped = tonumber(ARGV[1]), 0
redis.call('DEL', prefix .. 'clock')
redis.call('HSET', prefix .. 'clock', 'trusted', ARGV[2])
if ARGV[3] ~= '' then redis.call('HSET', prefix .. 'clock', 'first', ARGV[3], 'last', ARGV[4]) end

-- Starts again the delays and leases that began while the clock was far ahead.
local function reschedule(set)
  local latest = finishing_time() + 3600 * 1e6
  local keys = redis.call('ZREVRANGEBYSCORE', prefix .. set, '+inf', score(latest), 'LIMIT', 0, 500)
  for n, member in ipairs(keys) do keys[n] = member:sub(-16) end
  for _, job in ipairs(load_all(keys)) do
    local began = job and (job.gated_at or job.ended or job.started)
    if began and began > latest and place(job) == set then
      touch(job)
      job.time = finishing_time() + job.time - began
      job[job.gated_at and 'gated_at' or job.ended and 'ended' or 'started'] = finishing_time()
    end
  end
end

local function drop_payload_unless_outlived(job, cutoff)
  local jobs = siblings(job)
  for _, other in ipairs(jobs) do
    if not is_finished(other) or other.time > cutoff then
      touch(job)
      job.is_outlived = true
      return
    end
  end
  drop_payload(jobs)
end

-- Calls `drop` on jobs that finished by their source's cutoff. In ARGV, that cutoff is `offset` places after the
-- source's name.
local function each_older(kind, offset, drop)
  local room = most
  for i = 5, #ARGV, 3 do
    local set, cutoff = kind .. ARGV[i], ARGV[i + offset]
    local keys = redis.call('ZRANGEBYSCORE', prefix .. set, '-inf', cutoff, 'LIMIT', 0, room)
    for n, job in ipairs(load_all(keys)) do
      local is_listed = job and not job.is_dropped and place(job) == set
      if is_listed then drop(job, tonumber(cutoff)) else write(unlisted, set, keys[n]) end
    end
    room = room - #keys
    if #keys > 0 then flush() end
  end
  dropped = dropped + most - room
end

local fences = redis.call('HGETALL', prefix .. 'fences')
for i = 1, #fences, 2 do
  if tonumber(fences[i + 1]) <= now then redis.call('HDEL', prefix .. 'fences', fences[i]) end
end

local is_pruned = {}
for i = 5, #ARGV, 3 do is_pruned[ARGV[i]] = true end
for _, field in ipairs(redis.call('HKEYS', prefix .. 'counts')) do
  local state, queue, source = field:match('^(%a+) (([^%z]*).*)$')
  if is_pruned[source] and (state == 'pending' or state == 'running') then
    reschedule('timed:' .. queue)
    reschedule('guarded:' .. queue)
    flush()
  end
end
each_older('finished:', 2, drop_payload_unless_outlived)
local thinned_blocks = {}
each_older('emptied:', 1, function(job)
  thinned_blocks[block_of(job.position)] = true
  drop_event(siblings(job))
end)
for block in pairs(thinned_blocks) do
  local left = redis.call('ZCOUNT', prefix .. 'order', score(block * BLOCK), '(' .. score((block + 1) * BLOCK))
  if left == 0 then redis.call('HDEL', prefix .. 'spans', block) end
end
local oldest = redis.call('ZRANGE', prefix .. 'order', 0, 0, 'WITHSCORES')[2]
redis.call('ZREMRANGEBYSCORE', prefix .. 'tenants', '-inf', oldest and '(' .. oldest or '+inf')
return dropped
