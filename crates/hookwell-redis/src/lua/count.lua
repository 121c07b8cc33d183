-- Returns each count: source, consumer, state, jobs, and for pending jobs the paused and the oldest.

-- Expired leases of workers are looked for among this many of a queue's longest due jobs. More are
-- due only if there is a backlog, which shows anyway.
local SCANNED = 500

local function paused_jobs(queue, pauses, pending)
  local paused, lanes = 0, redis.call('HGETALL', prefix .. 'lanes:' .. queue)
  for i = 1, #lanes, 2 do
    pending = pending - lanes[i + 1]
    if is_paused(pauses, lanes[i]) then paused = paused + lanes[i + 1] end
  end
  return paused + (is_paused(pauses, DEFAULT_LANE) and pending or 0)
end

-- A bounded set of jobs to search for the oldest pending job and for expired leases of workers.
local function candidates(queue)
  local keys = {}
  local function note(members)
    for _, member in ipairs(members) do keys[#keys + 1] = member:sub(-16) end
  end
  note(redis.call('ZRANGEBYSCORE', prefix .. 'timed:' .. queue, '(0', score(now), 'LIMIT', 0, SCANNED))
  note(redis.call('ZRANGEBYSCORE', prefix .. 'due:' .. queue, '-inf', score(now), 'LIMIT', 0, SCANNED))
  note(starting_with('ready:' .. queue, DEFAULT_LANE .. '\0', SCANNED))
  note(redis.call('ZRANGE', prefix .. 'again:' .. queue, 0, 0))
  return load_all(keys)
end

local by_queue, totals = {}, redis.call('HGETALL', prefix .. 'counts')
for i = 1, #totals, 2 do
  local state, queue = totals[i]:match('^(%a+) (.*)$')
  by_queue[queue] = by_queue[queue] or { pending = 0, running = 0, dead = 0 }
  by_queue[queue][state] = tonumber(totals[i + 1])
end

local counts = {}
for queue, jobs in pairs(by_queue) do
  local source, consumer = queue:match('^([^%z]*)%z?(.*)$')
  local oldest, paused = false, 0
  if jobs.pending + jobs.running > 0 then
    local pauses, stops_all = pauses_of(source, consumer)
    if #pauses > 0 then paused = stops_all and jobs.pending or paused_jobs(queue, pauses, jobs.pending) end
    local abandoned = redis.call('ZCOUNT', prefix .. 'guarded:' .. queue, '-inf', score(now))
    jobs.dead, jobs.running = jobs.dead + abandoned, jobs.running - abandoned
    for _, job in ipairs(candidates(queue)) do
      if job and state_now(job) == 'pending' then
        oldest = math.min(oldest or job.received, job.received)
        if job.state == 'running' then
          jobs.pending, jobs.running = jobs.pending + 1, jobs.running - 1
          if is_paused(pauses, job.lane or DEFAULT_LANE) then paused = paused + 1 end
        end
      end
    end
  end
  for state, number in pairs(jobs) do
    local is_pending = state == 'pending'
    if number > 0 then
      counts[#counts + 1] = { source, consumer, state, number, is_pending and paused or 0, is_pending and oldest }
    end
  end
end
return counts
