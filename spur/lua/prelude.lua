-- Runs in each new state before the site's script. It hides Python and builds the `slurm` table.
local constants, log, run_shell, start_shell, wait_for_shell, parse_minutes, encode, decode = ...
local site_folder, system_folder = constants.site_folder, constants.system_folder
constants.site_folder, constants.system_folder = nil, nil

python, package.loaded.python = nil, nil

-- Modules come from beside the script and from the system, never from the working directory.
local function search_path(default, ...)
  return table.concat({ ... }, ";") .. ";" .. default:gsub(";%./[^;]*", "")
end
package.path = search_path(package.path, site_folder .. "/?.lua", site_folder .. "/?/init.lua",
  "/usr/share/lua/5.4/?.lua", "/usr/share/lua/5.4/?/init.lua")
package.cpath = search_path(package.cpath, system_folder .. "/lua/5.4/?.so",
  "/usr/lib/lua/5.4/?.so", "/usr/lib64/lua/5.4/?.so")

slurm = constants

local levels = { error = -1, info = 0, user = 0, verbose = 1, debug = 2, debug2 = 3, debug3 = 4, debug4 = 5 }
for name, level in pairs(levels) do
  slurm["log_" .. name] = function(...) log(level, string.format(...)) end
end

function slurm.log(level, message)
  if message == nil then level, message = 0, level end
  log(math.tointeger(level) or 0, tostring(message))
end

function slurm.error(message) log(-1, tostring(message)) end

function slurm.time_str2mins(text) return parse_minutes(tostring(text)) end

local function or_error(result, problem)
  if problem then error(problem, 3) end
  return result
end

for _, notation in ipairs({ "json", "yaml" }) do
  slurm["to_" .. notation] = function(value) return (or_error(encode(value, notation))) end
  slurm["from_" .. notation] = function(text) return (or_error(decode(tostring(text), notation))) end
end

function print(...)
  local words = table.pack(...)
  for i = 1, words.n do words[i] = tostring(words[i]) end
  log(0, table.concat(words, "\t"))
end

-- The bundled Lua is built without POSIX: its os.execute gives a raw status, and it has no popen.
local function outcome(code)
  return code == 0 or nil, code < 0 and "signal" or "exit", math.abs(code)
end

function os.execute(command)
  if command == nil then return true end
  return outcome(run_shell(tostring(command)))
end

function io.popen(command, mode)
  mode = mode or "r"
  if mode ~= "r" and mode ~= "w" then error("bad argument #2 to 'popen' (invalid mode)", 2) end
  local file
  local pid = start_shell(tostring(command), mode, function(path) file = assert(io.open(path, mode)) end)
  local pipe = {}
  function pipe.close()
    file:close()
    return outcome(wait_for_shell(pid))
  end
  function pipe.write(_, ...)
    local written, problem, number = file:write(...)
    return written and pipe, problem, number
  end
  for _, name in ipairs({ "read", "lines", "flush", "setvbuf" }) do
    pipe[name] = function(_, ...) return file[name](file, ...) end
  end
  return setmetatable(pipe, { __close = function() if io.type(file) == "file" then pipe.close() end end })
end
