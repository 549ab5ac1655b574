// The two rows of a task of Copy, GetRows, SetRows or CacheAppend. Needs views.inc.

STRUCT(Route) { Row source, target; };

FUNCTION Route route_of(PlainCopyParameters p, Seat seat) {
  Route route;
  route.source = row_of(p.source, seat);
  route.target = row_of(p.target, seat);
  if (p.route == kRouteStraight || !seat.busy) return route;

  i64 own = p.route == kRouteAppend ? seat.i2 : seat.i1;
  i64 next = -1;
  if (!is_null(p.order)) {
    own = load_i32(p.order, seat.row);
    if (seat.i1 + 1 < p.ids.count) next = load_i32(p.order, seat.row + 1);
  }
  const int id = int_at(p.ids, own, seat.i2, seat.i3);
  const bool inside = id >= 0 && id < p.id_limit;
  if (p.route == kRouteGather) {
    route.source = row_at(p.source, id, seat.i2, seat.i3, inside);
  } else if (p.route == kRouteAppend) {
    route.target = row_at(p.target, id & ((1 << kPlainPageShift) - 1), seat.i1, id >> kPlainPageShift, inside);
  } else {
    const bool overwritten = next >= 0 && int_at(p.ids, next, seat.i2, seat.i3) == id;
    route.source = row_at(p.source, own, seat.i2, seat.i3, true);
    route.target = row_at(p.target, id, seat.i2, seat.i3, inside && !overwritten);
  }
  return route;
}
