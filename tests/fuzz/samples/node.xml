<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testsuite name="calc" time="0.010894" disabled="0" errors="0" tests="3" failures="1" skipped="1" timestamp="2026-12-25T16:42:45.483Z" hostname="host">
		<testcase name="adds" time="0.000810" classname="calc" file="/work/a.test.mjs"/>
		<testcase name="adds" time="0.000608" classname="calc" file="/work/a.test.mjs" failure="no">
			<failure type="testCodeFailure" message="no">
Error [ERR_TEST_FAILURE]: no
    at async Promise.all (index 0) {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: 'no'
}
			</failure>
		</testcase>
		<testcase name="waits" time="0.000247" classname="calc" file="/work/a.test.mjs">
			<skipped type="skipped" message="true"/>
		</testcase>
	</testsuite>
	<!-- tests 3 -->
	<!-- suites 1 -->
	<!-- pass 1 -->
	<!-- fail 1 -->
	<!-- cancelled 0 -->
	<!-- skipped 1 -->
	<!-- todo 0 -->
	<!-- duration_ms 411.463764 -->
</testsuites>
