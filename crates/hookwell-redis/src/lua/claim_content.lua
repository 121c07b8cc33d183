-- ARGV: key, content key. Returns the envelope of another event that has the content.
local key, content = ARGV[1], ARGV[2]
local holder = redis.call('HGET', prefix .. 'contents', content)
local first = holder and holder ~= key and load(holder)
if first and first.content == content then return envelope(holder) end

local event = load(key)
if event and event.content ~= content then
  if event.content then write(deleted, 'contents', event.content) end
  write(stored, 'contents', content, key)
  change(event, { content = content })
end
return reply(false)
