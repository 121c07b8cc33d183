-- ARGV: keys.
local erased = 0
for _, key in ipairs(ARGV) do
  local event = load(key)
  if event then
    if not is_finished(event) then change(event, { state = 'ignored', time = now }) end
    drop_payload(event)
    erased = erased + 1
  end
end
return reply(erased)
