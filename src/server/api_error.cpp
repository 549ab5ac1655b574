#include "server/api_error.h"

#include "engine/service.h"

namespace wayra::server {

ApiError ApiError::current() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const PromptTooLong& error) {
    ApiError refusal(Status::bad_request, error.what());
    refusal.overflow = {error.prompt_tokens, error.context};
    return refusal;
  } catch (const QueueFull& error) {
    return {Status::too_many_requests, error.what()};
  } catch (const Unavailable& error) {
    return {Status::unavailable, error.what()};
  } catch (const Error& error) {
    return {Status::bad_request, error.what()};
  } catch (const std::exception& error) {
    return {Status::failed, error.what()};
  }
}

const char* ApiError::type() const {
  if (overflow) return "exceed_context_size_error";
  switch (status) {
    case Status::unauthorized:
      return "authentication_error";
    case Status::forbidden:
      return "permission_error";
    case Status::not_found:
      return "not_found_error";
    case Status::too_many_requests:
      return "rate_limit_error";
    case Status::failed:
      return "server_error";
    case Status::not_implemented:
      return "not_supported_error";
    case Status::unavailable:
      return "unavailable_error";
    default:
      return "invalid_request_error";
  }
}

}  // namespace wayra::server
