#include "device/registry.h"

#include <gtest/gtest.h>

#include "file_helpers.h"

namespace wayra {
namespace {

TEST(Registry, TakesAnyLetterCaseAndAnIndex) {
  EXPECT_EQ(open_device("Reference")->info().name, "reference");
  EXPECT_EQ(open_device("REFERENCE0")->info().name, "reference");
}

TEST(Registry, SaysWhyADeviceCannotBeOpened) {
  EXPECT_TRUE(fails_saying("unknown device 'tpu0'; use one of cuda, ", [] { open_device("tpu0"); }));
  EXPECT_TRUE(fails_saying("unknown device '3'", [] { open_device("3"); }));
  EXPECT_TRUE(fails_saying("there is no device reference1", [] { open_device("reference1"); }));
  EXPECT_TRUE(fails_saying("there is no device", [] { open_device("reference99999999999"); }));
}

TEST(Registry, TheDefaultIsTheFirstSurveyed) {
  const DeviceSurvey survey = survey_devices();
  EXPECT_EQ(open_device("")->info().name, survey.devices.front().name);
  EXPECT_FALSE(survey.devices.front().software);
}

}  // namespace
}  // namespace wayra
