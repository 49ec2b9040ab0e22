-- Fits nbdev's output to a site that stands alone and can be read on a phone.

-- The names whose whole definition is on the page.
local function shown_names(document)
  local shown = {}
  document:walk({
    CodeBlock = function(block)
      if block.classes:includes("cell-code") then
        for _, keyword in ipairs({ "def", "class" }) do
          for name in ("\n" .. block.text):gmatch("\n" .. keyword .. " ([%w_]+)") do shown[name] = true end
        end
      end
    end,
  })
  return shown
end

local function is(block, kind) return block ~= nil and block.t == kind end

local function is_source_link(block)
  return is(block, "Para") and #block.content == 1 and is(block.content[1], "Link")
    and pandoc.utils.stringify(block) == "source"
end

-- A definition as it is written, less the bodies: a signature, or a class with its fields and public methods.
local function outline(path, first)
  local kept, number, state, decorator = {}, 0, "header", nil
  for line in io.lines(path) do
    number = number + 1
    if number >= first then
      if state ~= "header" and (line:match("^%S") or kept[1]:match("^def")) then break end
      if line:match("^    def %a") or line:match("^    def __init__") then
        table.insert(kept, decorator and "\n" .. decorator or "")
        state = "header"
      end
      if state == "header" then
        table.insert(kept, line)
        if line:gsub("%s*#.*", ""):match(":$") then state = "opened" end
      else
        local is_field = line:match("^    %a[%w_]*: ") and not line:match(": Annotated") -- Settings have a table
        if is_field or (state == "opened" and line:match('^        """.*"""$')) then
          table.insert(kept, line)
        end
        state = "body"
      end
      decorator = line:match("^    @.*")
    end
  end
  return table.concat(kept, "\n")
end

-- For each exported name nbdev writes a rule, a source link, a heading, a signature and the docstring.
-- The link needs a project URL, so it goes. Where the source is on the page, only the anchor stays.
local function read_entry(cell, shown)
  if not is(cell, "Div") then return end
  local rule, link, heading, signature, summary = table.unpack(cell.content)
  if not (is(rule, "HorizontalRule") and is_source_link(link) and is(heading, "Header")) then return end
  local module, line = link.content[1].target:match("(scsf_nb/.*)#L(%d+)$")
  line = tonumber(line) or 0
  if shown[pandoc.utils.stringify(heading)] then
    return { line = line, blocks = { pandoc.Div({}, { id = heading.identifier }) } }
  end
  -- nbdev's own signature shows a class as a function, without its methods. scripts/docs sets CHECKOUT.
  local checkout = os.getenv("CHECKOUT")
  if checkout and module and is(signature, "CodeBlock") then signature.text = outline(checkout .. "/" .. module, line) end
  heading.classes = { "symbol" }
  return { line = line, blocks = { heading, summary or pandoc.Plain({}), signature } }
end

local function trim_entries(blocks, shown)
  local kept, entries = pandoc.Blocks({}), {}
  local function flush()
    table.sort(entries, function(a, b) return a.line < b.line end) -- nbdev lists a cell's names backwards
    for _, entry in ipairs(entries) do kept:extend(entry.blocks) end
    entries = {}
  end
  for _, block in ipairs(blocks) do
    local entry = read_entry(block, shown)
    if entry then
      table.insert(entries, entry)
    else
      flush()
      kept:insert(block)
    end
  end
  flush()
  return kept
end

function Pandoc(document)
  local shown = shown_names(document)
  return document:walk({
    Blocks = function(blocks) return trim_entries(blocks, shown) end,
    Table = function(block) return pandoc.Div(block, { class = "table-responsive" }) end,
    -- Notebooks link to the records in the checkout, and scripts/docs copies those into the site.
    Link = function(link)
      link.target = link.target:gsub("^[./]+results/(.*%.json)$", "/records/%1"):gsub("^[./]+results/(.*%.csv)$", "/records/%1")
      return link
    end,
  })
end
