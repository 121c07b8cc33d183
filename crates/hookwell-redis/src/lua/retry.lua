-- ARGV: keys, each once.
local retried = 0
for _, event in ipairs(load_all(ARGV)) do
  if event and event.has_payload and event.state ~= 'running' and not event.is_test then
    make_due(event)
    retried = retried + 1
  end
end
return reply(retried)
