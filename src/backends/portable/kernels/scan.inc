// Running sums over a team's stretch of a row. Needs pieces.inc and teams.inc.

STRUCT(Scan) {
  Piece sums;
  float total;
};

// At each step a thread learns the total of the block of threads beside its own, and counts it if that comes first.
FUNCTION Scan scan_stretch(Piece piece, Seat seat, Shared scratch) {
  UNROLL for (int j = 0; j < kPieceFours; ++j) {
    vec4 v = piece.runs[j];
    v.y += v.x;
    v.z += v.y;
    v.w += v.z;
    piece.runs[j] = v;
  }
  vec4 totals = vec4(piece.runs[0].w, piece.runs[1].w, piece.runs[2].w, piece.runs[3].w);
  vec4 before = all_four(0.0f);
  ROLLED for (int mask = 1; mask < line_lanes(seat); mask *= 2) {
    const vec4 other = exchange_four(totals, mask, scratch);
    if ((seat.lane & mask) != 0) before += other;
    totals += other;
  }
  before += vec4(0.0f, totals.x, totals.x + totals.y, totals.x + totals.y + totals.z);

  Scan scan;
  scan.total = sum_of_four(totals);
  float earlier = 0.0f;
  ROLLED for (int mask = 8; mask < seat.width; mask *= 2) {
    const float other = exchange_float(scan.total, mask, scratch);
    if ((seat.lane & mask) != 0) earlier += other;
    scan.total += other;
  }
  before += all_four(earlier);
  scan.sums.runs[0] = piece.runs[0] + all_four(before.x);
  scan.sums.runs[1] = piece.runs[1] + all_four(before.y);
  scan.sums.runs[2] = piece.runs[2] + all_four(before.z);
  scan.sums.runs[3] = piece.runs[3] + all_four(before.w);
  return scan;
}
