-- Records the reports in ARGV from `first` to `last`, and returns for each whether it changed its job.
-- Each has: key, position, token, state, delay, ending, whether it keeps its turn, the error or the
-- first event's id after a `?`, and for a duplicate the first job's key.
local function settle(first, last)
  local changed, firsts = {}, {}
  for n, job in ipairs(load_all(arguments(9, first, last))) do
    local at = first + (n - 1) * 9
    local key, position, token, state, delay, ending, keeps_turn, text, first_key = unpack(ARGV, at, at + 8)
    token = tonumber(token)
    -- A success counts under any lease, or the job would be handled twice. Other outcomes need the latest lease.
    local counts = job and job.position == tonumber(position) and (
      state == 'done' and not is_finished(job)
      or job.state == 'running' and job.token == token
    )
    if counts then
      if not (state == 'pending' and keeps_turn == '1') then pass_turn(job, token) end
      enter(job, state, (state == 'done' or state == 'ignored') and finishing_time() or now + delay)
      job.ended, job.ending = now, ending
      if first_key ~= '' then
        job.duplicate_of, job.first_key = text:sub(2), first_key
      elseif text ~= '' then
        job.error = text:sub(2)
      elseif state == 'pending' then
        -- A snooze, which costs no attempt.
        job.attempts = math.max(job.attempts - 1, 0)
      end
      if job.first_key or state == 'dead' then firsts[#firsts + 1] = job.first_key or key end
    end
    changed[n] = counts and 1 or 0
  end

  for _, key in ipairs(firsts) do
    if load(key) and load(key).state == 'dead' then revive_duplicates(key) end
  end
  return changed
end
