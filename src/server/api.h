#pragma once

#include <atomic>
#include <utility>

#include "server/access.h"
#include "server/http.h"

namespace wayra::server {

struct ServedModel;

// Checks each request and takes it to its endpoint. Threads may share one.
class Api {
 public:
  Api(Access access, bool serves_page) : access_(std::move(access)), serves_page_(serves_page) {}

  // Until then the answer is 503. The model must outlive the requests.
  void open(ServedModel& model) { model_ = &model; }

  // A refusal or failure is a response too, in the endpoint's dialect.
  HttpResponse handle(const HttpRequest& request) const;

 private:
  HttpResponse answer(const HttpRequest& request) const;

  Access access_;
  bool serves_page_;
  std::atomic<ServedModel*> model_ = nullptr;
};

}  // namespace wayra::server
