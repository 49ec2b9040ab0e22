-- Fits nbdev's output to a site that stands alone and can be read on a phone.

-- nbdev renders a copy of nbs/: beside it, or elsewhere when it has several workers, as in scripts/docs.
local CHECKOUT = os.getenv("SCSF_CHECKOUT") or quarto.project.directory .. "/.."

local function read(path)
  local file = assert(io.open(path))
  local text = file:read("a")
  file:close()
  return text
end

local function is(block, kind) return block ~= nil and block.t == kind end

---- Symbols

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
local function read_entry(cell)
  if not is(cell, "Div") then return end
  local rule, link, heading, signature, summary = table.unpack(cell.content)
  if not (is(rule, "HorizontalRule") and is_source_link(link) and is(heading, "Header")) then return end
  local module, line = link.content[1].target:match("(scsf_nb/.*)#L(%d+)$")
  assert(module, "No source for " .. pandoc.utils.stringify(heading))
  return {
    name = pandoc.utils.stringify(heading), module = module, line = tonumber(line),
    heading = heading, signature = signature, summary = summary or pandoc.Plain({}),
    source = "/source/" .. module:gsub("%.py$", ".html") .. "#L-" .. line, -- scripts/source_pages.py writes these
  }
end

-- Whether this cell shows the whole definition of the name.
local function defines(cell, name)
  local found = false
  if is(cell, "Div") then
    cell:walk({
      CodeBlock = function(block)
        local text = "\n" .. block.text
        local matches = text:match("\ndef " .. name .. "%f[^%w_]") or text:match("\nclass " .. name .. "%f[^%w_]")
        found = found or (block.classes:includes("cell-code") and matches ~= nil)
      end,
    })
  end
  return found
end

-- A symbol's anchor has a prefix, so that the class `Table` and a section "Table" do not share one.
local function symbol_anchor(name) return "def-" .. name end

local function source_line(entries)
  local words = pandoc.Inlines("Source:")
  for _, entry in ipairs(entries) do
    words:extend({ pandoc.Space(), pandoc.Link(pandoc.Code(entry.name), entry.source, "", { id = entry.anchor }) })
  end
  return pandoc.Div(pandoc.Plain(words), { class = "source-line" })
end

local function described(entry)
  -- nbdev's own signature shows a class as a function, without its methods.
  if is(entry.signature, "CodeBlock") then entry.signature.text = outline(CHECKOUT .. "/" .. entry.module, entry.line) end
  entry.heading.classes, entry.heading.identifier = { "symbol" }, symbol_anchor(entry.name)
  return { entry.heading, entry.summary, source_line({ entry }), entry.signature }
end

-- A name whose code is on the page gets only its anchor and its source link, just above that code.
local function place_entries(blocks, freed)
  local entries, others = pandoc.List(), pandoc.List()
  for _, block in ipairs(blocks) do
    local entry = read_entry(block)
    if entry then
      entry.before, freed[entry.heading.identifier] = #others + 1, true
      entries:insert(entry)
    else
      others:insert(block)
    end
  end
  if #entries == 0 then return end
  table.sort(entries, function(a, b) return a.line < b.line end) -- nbdev lists a cell's names backwards
  for _, entry in ipairs(entries) do
    local _, at = others:find_if(function(block) return defines(block, entry.name) end)
    if at then entry.before, entry.anchor = at, symbol_anchor(entry.name) end
  end

  local placed = pandoc.Blocks({})
  for at = 1, #others + 1 do
    local here = entries:filter(function(entry) return entry.before == at end)
    for _, entry in ipairs(here:filter(function(one) return not one.anchor end)) do placed:extend(described(entry)) end
    local shown = here:filter(function(entry) return entry.anchor end)
    if #shown > 0 then placed:insert(source_line(shown)) end
    if others[at] then placed:insert(others[at]) end
  end
  return placed
end

-- A section whose anchor a symbol had taken gets it back.
local function own_anchor(heading, freed)
  local wanted = heading.identifier:match("^(.*)%-1$")
  if freed[wanted] and not pandoc.utils.stringify(heading):match("1$") then heading.identifier = wanted end
  return heading
end

---- Links

local TOP_LEVEL = read(CHECKOUT .. "/scsf_nb/__init__.py")

local function fitted_link(link)
  -- Notebooks link to the records in the checkout, and scripts/docs copies those into the site.
  link.target = link.target:gsub("^[./]+results/(.*%.json)$", "/records/%1"):gsub("^[./]+results/(.*%.csv)$", "/records/%1")

  -- nbdev links any code that spells an exported name. A plain word, such as `train`, mostly means something else.
  local name = #link.content == 1 and is(link.content[1], "Code") and link.content[1].text
  local page, fragment = link.target:match("^(.*%.html)#(.*)$")
  if name and fragment == name:lower() then
    if name:match("^%l+$") and not TOP_LEVEL:find('"' .. name .. '":', 1, true) then return link.content end
    link.target = page .. "#" .. symbol_anchor(name)
  end
  return link
end

---- Plots

local function joined(text) return type(text) == "table" and table.concat(text) or text or "" end

-- One for each plot in the notebook: a comment `<!-- plot: ... -->` in the prose above it, or else its stored text.
local function descriptions()
  local found, written = pandoc.List(), pandoc.List()
  for _, cell in ipairs(pandoc.json.decode(read(quarto.doc.input_file), false).cells) do
    if cell.cell_type == "markdown" then
      for text in joined(cell.source):gmatch("<!%-%- plot: (.-) %-%->") do written:insert(text) end
    end
    local is_hidden = joined(cell.source):find("#| output: false", 1, true)
    for _, output in ipairs(not is_hidden and cell.outputs or {}) do
      if output.data and output.data["image/png"] then
        found:insert(#written > 0 and written:remove(1) or joined(output.data["text/plain"]))
      end
    end
  end
  return found
end

---- Tables

-- Each cell learns its column's name, so that site.css can stack the rows of a table too wide for the screen.
local function fitted_table(block)
  local first = block.bodies[1].body[1]
  if #block.head.rows == 0 and first.cells[1].attributes["quarto-table-cell-role"] == "th" then
    block.head = pandoc.TableHead({ block.bodies[1].body:remove(1) }) -- Our HTML tables have no thead
  end
  local header, count = block.head.rows[1], #block.colspecs
  for _, body in ipairs(header and block.bodies or {}) do
    for _, row in ipairs(body.body) do
      for at, cell in ipairs(row.cells) do
        local label = pandoc.utils.stringify(header.cells[at].contents)
        if is(cell.contents[1], "Plain") then -- A span, since Quarto drops the attributes of an output's cells
          cell.contents[1].content:insert(1, pandoc.Span({}, { ["data-label"] = label }))
        end
      end
    end
  end
  local wordy = #pandoc.utils.stringify(block) > 25 * count * (1 + #block.bodies[1].body)
  local classes = pandoc.List({ "table-responsive" })
  if count >= 4 or (count == 3 and wordy) then classes:insert(wordy and "stack-words" or "stack-figures") end
  if count >= 7 then classes:insert("many-columns") end
  return pandoc.Div(block, { class = table.concat(classes, " ") })
end

-- In a cell's output, the paragraph just above a table is its caption.
local function captioned(output)
  local first, second = table.unpack(output.content)
  if output.classes:includes("cell-output") and is(first, "Para") and is(second, "Div")
    and second.classes:includes("table-responsive") then
    output.content[1] = pandoc.Div(first, { class = "table-note" })
    return output
  end
end

function Pandoc(document)
  local freed, texts = {}, descriptions()
  document = document:walk({ Link = fitted_link })
  document = document:walk({ Blocks = function(blocks) return place_entries(blocks, freed) end })
  return document:walk({
    Header = function(heading) return own_anchor(heading, freed) end,
    Table = fitted_table,
    Div = captioned,
    Image = function(image)
      local text = image.src:match("_files/figure%-html/") and texts:remove(1)
      image.attributes["fig-alt"] = image.attributes["fig-alt"] or text or pandoc.utils.stringify(image.caption)
      return image
    end,
  })
end
