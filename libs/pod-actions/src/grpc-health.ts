import { connect } from '@caulk/grpc';
import { HealthCheckResponse_ServingStatus as Serving, HealthClient } from '@caulk/proto/health';
import type { Scope } from '@caulk/scope';
import { authorityOf, type Endpoint, failed, type Outcome, PASSED } from './target.js';

export async function checkHealth(
  scope: Scope,
  endpoint: Endpoint,
  service: string,
  userAgent: string,
): Promise<Outcome> {
  const connection = connect(scope, HealthClient, authorityOf(endpoint), {
    timeoutMs: Infinity,
    channelOptions: { 'grpc.enable_http_proxy': 0, 'grpc.primary_user_agent': userAgent },
  });
  const { status } = await connection.call('check', { service });
  return status === Serving.SERVING ? PASSED : failed(`the service answered ${Serving[status]}`);
}
