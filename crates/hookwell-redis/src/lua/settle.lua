-- ARGV, for each report: key, token, state, delay, and the name and value of a field to set.
local changed = {}
for n, event in ipairs(load_all(arguments(6))) do
  local token, state, delay, field, value = unpack(ARGV, n * 6 - 4, n * 6)
  local counts = event and (
    state == 'done' and not is_finished(event)
    or event.state == 'running' and event.token == tonumber(token)
  )
  if counts then change(event, { state = state, time = now + delay, [field] = value }) end
  changed[n] = counts and 1 or 0
end
return reply(changed)
