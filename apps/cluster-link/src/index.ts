import type { Scope } from '@caulk/scope';
import { type Config, startService } from '@caulk/service';

export function start(scope: Scope, config: Config): Promise<void> {
  return startService(scope, 'cluster-link', config, () => undefined);
}
