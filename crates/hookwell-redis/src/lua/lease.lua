-- ARGV: ttl, the size above which a body is large, the room for those, the number of reports, and the
-- reports. Then for each Ask: source, consumer, most, the lane to start after, whether retries
-- come first, the rate's interval and burst or two zeros, the limit of a lane or zero, the number of
-- running jobs, and each one's lane. This does what Ask::share_out and Rate do.

-- See Ask::MAX_NOTICED.
local MAX_NOTICED = 256
local ttl, large, room_left = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local leased, lacked_room_for = {}, false

-- See Leases::take_room. The size counts the headers too.
local function take_room(job)
  local size = redis.call('HSTRLEN', prefix .. 'payloads', job.event or job.key)
  if size <= large then return true end
  if size > room_left then
    lacked_room_for = math.max(lacked_room_for or 0, size)
    return false
  end
  room_left = room_left - size
  return true
end

-- Adds the jobs of these members of a set to `jobs`, to be changed. A member that a failed
-- script left behind is removed.
local function listed_jobs(set, members, jobs)
  local keys = {}
  for n, member in ipairs(members) do keys[n] = member:sub(-16) end
  for n, job in ipairs(load_all(keys)) do
    local own_set, own_member
    if job then own_set, own_member = place(job) end
    if own_set == set and own_member == members[n] then
      touch(job, set, own_member)
      jobs[#jobs + 1] = job
    else
      write(unlisted, set, members[n])
    end
  end
  return jobs
end

local function notice_due(queue)
  local due, is_any_listed = {}, false
  for _, set in ipairs({ 'due:' .. queue, 'timed:' .. queue }) do
    local members = redis.call('ZRANGEBYSCORE', prefix .. set, '-inf', score(now), 'LIMIT', 0, MAX_NOTICED - #due)
    if #members > 0 then due, is_any_listed = listed_jobs(set, members, due), true end
  end
  if not is_any_listed then return end
  table.sort(due, function(a, b) return a.position < b.position end)
  for _, job in ipairs(due) do
    if job.state ~= 'running' or job.time <= now then take_or_park(job) end
  end
  flush()
end

local function lane_of(member)
  return member:sub(1, -26)
end

-- Up to `most` lanes that have room: those after `last`, those before it, and `last` itself.
local function open_lanes(set, last, most, room, pauses)
  local open = {}
  for _, range in ipairs({ { '(' .. last .. '\2', '+' }, last ~= DEFAULT_LANE and { '-', '(' .. last } or nil }) do
    local from, to = range[1], range[2]
    while #open < most do
      local member = redis.call('ZRANGEBYLEX', prefix .. set, from, to, 'LIMIT', 0, 1)[1]
      if not member then break end
      local lane = lane_of(member)
      if room(lane) > 0 then open[#open + 1] = lane end
      -- No account begins with the byte 255, so that skips the rest of a paused tenant's lanes.
      from = '(' .. (select(2, is_paused(pauses, lane)) and lane:sub(1, lane:byte(1) + 1) .. '\255\255' or lane .. '\2')
    end
  end
  if #open < most and room(last) > 0 then open[#open + 1] = last end
  return open
end

local function share_out(set, ask, most)
  local function room(lane)
    if is_paused(ask.pauses, lane) then return 0 end
    return ask.lane_limit > 0 and ask.lane_limit - (ask.running[lane] or 0) or most
  end
  local left, last = most, ask.after
  while left > 0 do
    local open, members = open_lanes(set, last, left, room, ask.pauses), {}
    for n, lane in ipairs(open) do
      local share = math.min(math.floor(left / #open) + (n <= left % #open and 1 or 0), room(lane))
      local before = #members
      for _, kind in ipairs(ask.kinds) do
        if #members - before == share then break end
        local found = starting_with(set, lane .. kind, share - (#members - before))
        for _, member in ipairs(found) do members[#members + 1] = member end
      end
      if #members > before then last, ask.running[lane] = lane, (ask.running[lane] or 0) + #members - before end
    end
    if #members == 0 then break end
    for _, job in ipairs(listed_jobs(set, members, {})) do
      if not take_room(job) then return most - left end
      leased[#leased + 1] = { job, job.attempts > 0 and job.started and not job.ending }
      lease(job, ttl)
      left = left - 1
    end
    if left > 0 then flush() end
  end
  return most - left
end

local i = 5 + ARGV[4] * 9
if i > 5 then
  settle(5, i - 1)
  flush()
end
while i <= #ARGV do
  local source, consumer, most, after, retries_first, interval, burst, lane_limit, running = unpack(ARGV, i, i + 8)
  local queue, pauses, stops_all = queue_name(source, consumer ~= '' and consumer), pauses_of(source, consumer)
  local ask = {
    after = after, kinds = retries_first == '1' and { '\1', '\0' } or { '\0', '\1' }, pauses = pauses,
    lane_limit = tonumber(lane_limit), running = {},
  }
  for n = i + 9, i + 8 + running do ask.running[ARGV[n]] = (ask.running[ARGV[n]] or 0) + 1 end
  i = i + 9 + running

  notice_due(queue)
  most, interval = stops_all and 0 or tonumber(most), tonumber(interval)
  if interval == 0 then
    share_out('ready:' .. queue, ask, most)
  else
    local debt = math.min(math.max((get('rates', queue) or 0) - now, 0), interval * burst)
    local started = share_out('ready:' .. queue, ask, math.min(most, math.floor((interval * burst - debt) / interval)))
    -- Written even if nothing started, because `debt` may have been capped after the rate was raised. See
    -- Rate::pay.
    write(stored, 'rates', queue, score(now + debt + interval * started))
  end
end

local keys, has_subjects = {}, false
for n, entry in ipairs(leased) do
  local job = entry[1]
  keys[n], has_subjects = job.event or job.key, has_subjects or job.turn
end
local envelopes, payloads, queries = get_all('envelopes', keys), get_all('payloads', keys), get_all('queries', keys)
local subjects = has_subjects and get_all('subjects', keys) or {}
for n, entry in ipairs(leased) do
  local job = entry[1]
  leased[n] = {
    envelopes[n], payloads[n], queries[n], subjects[n] or false, entry[2] and 1 or 0,
    job.key, job.position, job.token, job.attempts, job.cause, job.reruns or 0,
  }
end
return reply({ leased, lacked_room_for })
