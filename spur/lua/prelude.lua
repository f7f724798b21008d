-- Runs in each new state before the site's script. It hides Python, builds the `slurm` table, and
-- returns the functions through which the script is loaded and called.
local host = ...
local log, tell = host.log, host.tell

python, package.loaded.python = nil, nil

-- The `slurm` table

slurm = { CLUSTER_NAME = host.cluster_name }
for _, numbers in ipairs({ host.numbers, host.error_numbers }) do
  for name, number in pairs(numbers) do slurm[name] = host.floats and number + 0.0 or number end
end

-- Such a name reads nil, as in Slurm, where returning it accepts the job.
setmetatable(slurm, { __index = function(_, name)
  if type(name) == "string" and name:find("^ESLURM") then log(-1, "there is no slurm." .. name) end
end })

local function or_error(result, problem)
  if problem then error(problem, 3) end
  return result
end

local function formatted(...)
  local is_fine, text = pcall(string.format, ...)
  if not is_fine then error(text, 3) end
  return text
end

local levels = { error = -1, info = 0, verbose = 1, debug = 2, debug2 = 3, debug3 = 4, debug4 = 5 }
for name, level in pairs(levels) do
  slurm["log_" .. name] = function(...) log(level, formatted(...)) end
end

function slurm.log(level, message)
  if message == nil then level, message = 0, level end
  log(math.tointeger(level) or 0, tostring(message))
end

function slurm.error(message) log(-1, tostring(message)) end
function slurm.log_user(...) tell(formatted(...)) end
function slurm.user_msg(message) tell(tostring(message)) end
function slurm.get_qos_priority() end -- No value is the answer for an unknown QOS, as all are.

function slurm.time_str2mins(text)
  local minutes = host.minutes(tostring(text))
  return host.floats and minutes + 0.0 or minutes
end

for _, notation in ipairs({ "json", "yaml" }) do
  slurm["to_" .. notation] = function(value) return (or_error(host.encode(value, notation))) end
  slurm["from_" .. notation] = function(text)
    return (or_error(host.decode(tostring(text), notation)))
  end
end

-- The standard library

function print(...)
  local words = table.pack(...)
  for i = 1, words.n do words[i] = tostring(words[i]) end
  log(0, table.concat(words, "\t"))
end

-- The state must outlive the exit, to say where that came from.
local exit = os.exit
function os.exit(code) exit(code) end

-- The bundled Lua is built without POSIX: its os.execute gives a raw status, and it has no popen.
local function outcome(code)
  return code == 0 or nil, code < 0 and "signal" or "exit", math.abs(code)
end

function os.execute(command)
  if command == nil then return true end
  return outcome(host.run_shell(tostring(command)))
end

local files = setmetatable({}, { __mode = "k" })

function io.popen(command, mode)
  mode = mode or "r"
  if mode ~= "r" and mode ~= "w" then error("bad argument #2 to 'popen' (invalid mode)", 2) end
  local file
  local pid = host.start_shell(tostring(command), mode, function(path)
    file = assert(io.open(path, mode))
  end)
  local pipe = {}
  files[pipe] = file
  function pipe.close()
    file:close()
    return outcome(host.wait_shell(pid))
  end
  function pipe.write(_, ...)
    local written, problem, number = file:write(...)
    return written and pipe, problem, number
  end
  for _, name in ipairs({ "read", "lines", "flush", "setvbuf" }) do
    pipe[name] = function(_, ...) return file[name](file, ...) end
  end
  collectgarbage("step", 64) -- Scripts often leave pipes open, and descriptors are few.
  return setmetatable(pipe, {
    __close = function() if io.type(file) == "file" then pipe.close() end end,
    __gc = function() if io.type(file) == "file" then host.forget_shell(pid) end end,
  })
end

local io_close, io_type = io.close, io.type
function io.close(file)
  if files[file] then return file.close() end
  if file == nil then return io_close() end
  return io_close(file)
end
function io.type(file) return io_type(files[file] or file) end

-- Loading and calling

local getinfo, rawget, globals, tostring, type = debug.getinfo, rawget, _G, tostring, type
local create, resume, status = coroutine.create, coroutine.resume, coroutine.status
local running, called

-- Modules come from beside the script and from the system, never from the working directory.
local function search_path(default, ...)
  return table.concat({ ... }, ";") .. ";" .. default:gsub(";%./[^;]*", "")
end
local function look_first_in(folder)
  package.path = folder .. "/?.lua;" .. folder .. "/?/init.lua;" .. package.path
  package.cpath = folder .. "/?.so;" .. package.cpath
end

package.path = search_path(package.path, "/usr/share/lua/5.4/?.lua", "/usr/share/lua/5.4/?/init.lua")
package.cpath = search_path(package.cpath, host.system_folder .. "/lua/5.4/?.so",
  "/usr/lib/lua/5.4/?.so", "/usr/lib64/lua/5.4/?.so")
look_first_in(host.site_folder)

local function compile(source, folder, name, seed)
  math.randomseed(seed)
  if folder ~= host.site_folder then look_first_in(folder) end
  local chunk, problem = load(source, "@" .. folder .. "/" .. name, "t")
  if problem and not problem:find(name, 1, true) then problem = name .. ": " .. problem end
  return chunk, problem
end

local function place(info, line)
  if info and info.source:sub(1, 1) == "@" then return info.source:sub(2) .. ":" .. line end
end

local function where()
  for level = 0, running and 200 or -1 do
    local info = getinfo(running, level, "Sl")
    if not info then break end
    local found = place(info, info.currentline > 0 and info.currentline or info.linedefined)
    if found then return found end
  end
  local info = type(called) == "function" and getinfo(called, "S")
  return info and place(info, info.linedefined) or nil
end

-- A coroutine keeps its stack after an error, even for lack of memory, and can be looked at from
-- outside while it runs. Returns nil and two results, or a message and whether memory ran out.
local function call(callee, ...)
  called = type(callee) == "string" and rawget(globals, callee) or callee
  if type(called) ~= "function" then return tostring(callee) .. " is not a function", false, nil end
  running = create(called)
  local is_fine, first, second = resume(running, ...)
  if is_fine and status(running) == "dead" then return nil, first, second end
  if first == "not enough memory" then return first, true, nil end
  local problem = is_fine and "attempt to yield from outside a coroutine" or tostring(first)
  problem = problem:gsub("^spur:%d+: ", "")
  if not problem:find("^[^\n]-:%d+: ") then problem = (where() or "?") .. ": " .. problem end
  coroutine.close(running)
  return problem, false, nil
end

local function line_of(name)
  local value = rawget(globals, name)
  if value == nil then return nil end
  return type(value) == "function" and math.max(getinfo(value, "S").linedefined, 0) or 0
end

return compile, call, where, line_of
