export { ExitCode } from '@caulk/service';
