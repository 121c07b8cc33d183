-- ARGV, for each report: key, token, state, delay, and the name and value of a field to set.
local changed = {}
for i = 1, #ARGV, 6 do
  local event, state = load(ARGV[i]), ARGV[i + 2]
  local counts = event and (
    state == 'done' and not is_finished(event)
    or event.state == 'running' and event.token == tonumber(ARGV[i + 1])
  )
  if counts then
    change(event, { state = state, time = now + ARGV[i + 3], [ARGV[i + 4]] = ARGV[i + 5] })
  end
  changed[#changed + 1] = counts and 1 or 0
end
return reply(changed)
