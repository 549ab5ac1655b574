// Finds the rows of a group in attention of many tokens: `height` pairs of a token and a query head of one cache head.
// Needs attention.inc.

STRUCT(Tile) {
  int first_token, first_position;  // of the sequence
  int first_row, rows;              // rows count from the sequence's first token, with the head fastest
  int low, high;                    // the positions that any row attends to
  int list;
};

// Sequences begin this far apart at least, so a search finds a tile's sequence with no sum over those before it.
FUNCTION int first_tile(AttentionParameters p, int sequence, int height) {
  return int(i64(load_i32(p.row_starts, sequence)) * p.share / height) + sequence;
}

// The last tiles have the most keys, so they go first.
FUNCTION Tile tile_of_group(AttentionParameters p, int height) {
  const int index = group_count(0) - 1 - group_index(0);
  int sequence = 0;
  for (int end = p.sequences; end - sequence > 1;) {
    const int middle = (sequence + end) >> 1;
    const bool before = first_tile(p, middle, height) <= index;
    sequence = before ? middle : sequence;
    end = before ? end : middle;
  }
  Tile tile;
  tile.first_token = load_i32(p.row_starts, sequence);
  const int tokens = load_i32(p.row_starts, sequence + 1) - tile.first_token;
  tile.first_row = (index - first_tile(p, sequence, height)) * height;
  tile.rows = tile.first_row < 0 ? 0 : min(tokens * p.share - tile.first_row, height);
  tile.first_position = load_i32(p.positions, min(tile.first_token, p.tokens - 1));
  tile.low = first_attended(p, tile.first_position + tile.first_row / p.share);
  tile.high = tile.first_position + (p.causal != 0 ? (tile.first_row + tile.rows - 1) / p.share : tokens - 1);
  tile.list = load_i32(p.page_starts, sequence);
  return tile;
}

// Of row i of the tile, or of its last.
FUNCTION int token_offset(AttentionParameters p, Tile tile, int i) {
  return (tile.first_row + min(i, tile.rows - 1)) / p.share;
}
FUNCTION int head_of(AttentionParameters p, Tile tile, int i) {
  return group_index(1) * p.share + (tile.first_row + min(i, tile.rows - 1)) % p.share;
}
