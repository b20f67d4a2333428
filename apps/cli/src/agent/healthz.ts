import type { Bus } from '@caulk/bus';
import { healthOf } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { askEachService, type Config, gatherMetrics, serveHealth } from '@caulk/service';

/** The kubelet's health port, answering for all services. */
export async function serveHealthz(scope: Scope, config: Config, bus: Bus): Promise<void> {
  const { healthzBindAddress: host, healthzPort: port } = config;
  if (port === 0) return;
  const check = async (): Promise<string | undefined> => {
    const answers = await askEachService(bus, healthOf);
    const away = answers.filter(({ reply }) => !reply?.ready).map(({ service }) => service);
    return away.length === 0 ? undefined : `not ready: ${away.join(', ')}`;
  };
  await serveHealth(
    scope,
    { host, port, portFlag: '--healthz-port' },
    { '/healthz': check, '/readyz': check, '/metrics': () => gatherMetrics(bus) },
  );
}
