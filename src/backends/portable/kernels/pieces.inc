// A team covers a stretch of a row at a time, of which each thread holds a piece in registers. Needs views.inc.
// Up to eight lanes take turns at runs of four, so that each of their loads is one whole cache line.

STRUCT(Piece) { vec4 runs[kPieceFours]; };

FUNCTION int stretch_of(Seat seat) { return kPieceElements * seat.width; }
FUNCTION int line_lanes(Seat seat) { return min(seat.width, 8); }

// Where run `j` of this thread's piece lies in the stretch.
FUNCTION int run_offset(Seat seat, int j) {
  return (seat.lane >> 3) * (8 * kPieceElements) + 4 * ((seat.lane & 7) + j * line_lanes(seat));
}

// Of the stretch that begins at `start`; may be negative.
FUNCTION int elements_left(Row row, i64 start) { return int(min(row.count - start, i64(1 << 30))); }

// Loads are all in flight together in the usual layouts. The others take a loop, which keeps the code small.
FUNCTION Piece load_piece(Row row, Seat seat, i64 start) {
  const int left = elements_left(row, start);
  Piece piece;
  UNROLL for (int j = 0; j < kPieceFours; ++j) piece.runs[j] = all_four(0.0f);
  if (row.aligned && row.coding == kAsWord) {
    UNROLL for (int j = 0; j < kPieceFours; ++j) {
      if (run_offset(seat, j) < left) piece.runs[j] = load_vec4(row.data + (start + run_offset(seat, j)) * 4, 0);
    }
  } else if (row.aligned && row.coding >= kAsShort) {
    uvec2 shorts[kPieceFours];
    UNROLL for (int j = 0; j < kPieceFours; ++j) {
      shorts[j] = uvec2(0u, 0u);
      if (run_offset(seat, j) < left) shorts[j] = load_uvec2(row.data + (start + run_offset(seat, j)) * 2, 0);
    }
    UNROLL for (int j = 0; j < kPieceFours; ++j) piece.runs[j] =
        floats_of(widen_four(row.coding, split_shorts(shorts[j])));
  } else {
    ROLLED for (int next = 0; next < kPieceFours; ++next) {
      UNROLL for (int j = 1; j < kPieceFours; ++j) piece.runs[j - 1] = piece.runs[j];
      piece.runs[kPieceFours - 1] = load_four(row, start + run_offset(seat, next));
    }
  }
  return piece;
}

FUNCTION void store_piece(Row row, Seat seat, i64 start, Piece piece) {
  if (row.aligned && row.coding == kAsWord) {
    const int left = elements_left(row, start);
    UNROLL for (int j = 0; j < kPieceFours; ++j) {
      if (run_offset(seat, j) < left) store_vec4(row.data + (start + run_offset(seat, j)) * 4, 0, piece.runs[j]);
    }
  } else {
    ROLLED for (int next = 0; next < kPieceFours; ++next) {
      store_four(row, start + run_offset(seat, next), piece.runs[0]);
      UNROLL for (int j = 1; j < kPieceFours; ++j) piece.runs[j - 1] = piece.runs[j];
    }
  }
}

FUNCTION Piece filled_piece(float x) {
  Piece piece;
  UNROLL for (int j = 0; j < kPieceFours; ++j) piece.runs[j] = all_four(x);
  return piece;
}

// With `other` in place of the elements past the first `left` of the stretch.
FUNCTION Piece padded_piece(Piece piece, Seat seat, int left, float other) {
  UNROLL for (int j = 0; j < kPieceFours; ++j) {
    piece.runs[j] = first_of_four(piece.runs[j], left - run_offset(seat, j), other);
  }
  return piece;
}

FUNCTION Piece shifted_piece(Piece a, float shift) {
  UNROLL for (int j = 0; j < kPieceFours; ++j) a.runs[j] = a.runs[j] + all_four(shift);
  return a;
}

FUNCTION Piece scaled_piece(Piece a, float factor) {
  UNROLL for (int j = 0; j < kPieceFours; ++j) a.runs[j] = a.runs[j] * factor;
  return a;
}

// a + factor * b
FUNCTION Piece add_scaled(Piece a, float factor, Piece b) {
  UNROLL for (int j = 0; j < kPieceFours; ++j) a.runs[j] = a.runs[j] + b.runs[j] * factor;
  return a;
}

FUNCTION float piece_sum(Piece a) {
  vec4 sums = a.runs[0];
  UNROLL for (int j = 1; j < kPieceFours; ++j) sums += a.runs[j];
  return sum_of_four(sums);
}

FUNCTION float piece_dot(Piece a, Piece b) {
  vec4 sums = all_four(0.0f);
  UNROLL for (int j = 0; j < kPieceFours; ++j) sums += a.runs[j] * b.runs[j];
  return sum_of_four(sums);
}
