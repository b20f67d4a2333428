import type { Bus } from '@caulk/bus';
import type { Scope } from '@caulk/scope';
import { type Config, gatherMetrics, serveHealth, whyNotReady } from '@caulk/service';

/** The kubelet's health port, answering for all services. */
export async function serveHealthz(scope: Scope, config: Config, bus: Bus): Promise<void> {
  const { healthzBindAddress: host, healthzPort: port } = config;
  if (port === 0) return;
  await serveHealth(
    scope,
    { host, port, portFlag: '--healthz-port' },
    { check: () => whyNotReady(bus), metrics: () => gatherMetrics(bus) },
  );
}
