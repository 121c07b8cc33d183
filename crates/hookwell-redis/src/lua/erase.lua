-- ARGV: keys, each once.
local erased = 0
for _, event in ipairs(load_all(ARGV)) do
  if event then
    drop_payload(event)
    erased = erased + 1
  end
end
return reply(erased)
