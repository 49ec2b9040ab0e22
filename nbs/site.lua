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

-- For each exported name nbdev writes a rule, a source link, a heading, a signature and the docstring.
-- The link needs a project URL, so it goes. Where the source is on the page, only the anchor stays.
local function trim_entries(blocks, shown)
  local kept, at = pandoc.Blocks({}), 1
  while at <= #blocks do
    local heading = blocks[at + 2]
    if is(blocks[at], "HorizontalRule") and is_source_link(blocks[at + 1]) and is(heading, "Header") then
      local name = pandoc.utils.stringify(heading)
      at = at + 3
      if shown[name] then
        kept:insert(pandoc.Div({}, { id = heading.identifier }))
        if is(blocks[at], "CodeBlock") then at = at + 1 end
        if is(blocks[at], "Para") and #blocks[at].content == 1 and is(blocks[at].content[1], "Emph") then at = at + 1 end
      else
        heading.classes:insert("symbol")
        kept:insert(heading)
      end
    else
      kept:insert(blocks[at])
      at = at + 1
    end
  end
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
