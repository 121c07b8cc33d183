-- ARGV: keys.
local retried = 0
for _, key in ipairs(ARGV) do
  local event = load(key)
  if event and event.has_payload and event.state ~= 'running' and not event.is_test then
    make_due(event)
    retried = retried + 1
  end
end
return reply(retried)
