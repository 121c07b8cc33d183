-- ARGV: key.
local event = load(ARGV[1])
return event and { record(event), payload(event.key) } or false
