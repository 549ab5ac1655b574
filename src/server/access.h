#pragma once

#include <string>
#include <vector>

#include "server/http.h"

namespace wayra::server {

// Who may use the server. "*" among the hosts or origins allows all.
struct Access {
  std::vector<std::string> hosts;    // names besides localhost; an address is always allowed
  std::vector<std::string> origins;  // besides the server's own
  std::vector<std::string> keys;     // none means that none is needed

  // Keeps out the pages of other sites, whether they call directly or by a name that they point at this machine.
  // Returns the headers that let an allowed one read the reply. Both throw an ApiError.
  HttpHeaders check_site(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;
};

}  // namespace wayra::server
