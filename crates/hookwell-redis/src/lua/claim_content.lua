-- ARGV: key, content key. Returns the envelope of another event that has the content.
local key, content, contents = ARGV[1], ARGV[2], prefix .. 'contents'
local holder = redis.call('HGET', contents, content)
local first = holder and holder ~= key and load(holder)
if first and first.content == content then return envelope(holder) end

local event = load(key)
if event and event.content ~= content then
  local earlier = event.content
  redis.call('HSET', contents, content, key)
  change(event, { content = content })
  if earlier then redis.call('HDEL', contents, earlier) end
end
return reply(false)
