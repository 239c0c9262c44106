#include "server/http/topology_notice.h"

void topology_notice_init(topology_notice *notice)
{
    *notice = (topology_notice){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .topology = {.state = BATON_PIPELINE_STARTING, .awaiting = "the model's files"}};
}

void topology_notice_post(topology_notice *notice, const baton_topology *topology)
{
    pthread_mutex_lock(&notice->lock);
    notice->topology = *topology;
    pthread_mutex_unlock(&notice->lock);
}

void topology_notice_read(topology_notice *notice, baton_topology *topology)
{
    pthread_mutex_lock(&notice->lock);
    *topology = notice->topology;
    pthread_mutex_unlock(&notice->lock);
}
