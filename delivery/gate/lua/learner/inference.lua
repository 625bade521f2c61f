-- After a block: the guess whose fit best explains the recent ones, or nil to go on unpaced.

do
  local BLOCKS_REMEMBERED = 4
  local OPTIMISM = 2

  -- One block shows a window only if it was long, or ended a stretch of over a second.
  local function first_fit(state, sent)
    local block, window = state.blocks[1], fits.window.best(state, sent)
    local is_telling = not blocks.is_brief(block) or block.wait and window and window.span > SECOND
    return is_telling and window or nil
  end

  -- Of two fits that are nearly as good, the faster is tried: only it can be refuted by a refusal.
  local function best_fit(state, sent)
    local window, bucket = fits.window.best(state, sent), fits.rate.best(state, sent)
    if window and bucket then
      window.misfit = window.misfit
        - OPTIMISM * clamp(math.log(window.rate / bucket.low), -0.3, 0.3)
    end
    return better(better(bucket, window), bucket and fits.slots.best(state))
  end

  function infer(state, block)
    local sent = journal.read(state.journal)
    if not state.blocks then
      if block.served < 1 then
        return nil
      end
      state.blocks, state.first, state.window = {}, block, nil
      fits.rate.open(state, sent, block)
    end
    table.insert(state.blocks, 1, block)
    state.blocks[BLOCKS_REMEMBERED + 1] = nil
    if not state.blocks[2] and block.served < 3 then
      return nil
    end
    local fit = (state.blocks[2] and best_fit or first_fit)(state, sent)
    if fit then
      return fits[fit.shape].adopt(fit, state, sent)
    end
    local lately = sent:part(max(block.began, now - 10 * SECOND) - 1, now)
    return guesses.rate.search(1.5 * max(lately:count(), 1) / lately:length())
  end
end
