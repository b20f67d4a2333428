import type { Env } from '@caulk/env';
import type { Scope } from '@caulk/scope';
import { type Config, startService } from '@caulk/service';

export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'volume-manager', config, env, () => undefined);
}
